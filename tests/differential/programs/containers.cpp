// The standard library's templates, for deep inlining, with exception paths that compilers split off.

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

namespace {

std::vector<unsigned> random_numbers(unsigned &state, unsigned count) {
    std::vector<unsigned> numbers;
    while (numbers.size() < count)
        numbers.push_back((state = state * 1664525 + 1013904223) >> 20);
    return numbers;
}

__attribute__((noinline)) unsigned commonest(const std::vector<unsigned> &numbers,
                                             const std::function<unsigned(unsigned)> &bucket) {
    if (numbers.empty())
        throw std::invalid_argument("no numbers");
    std::map<unsigned, unsigned> counts;
    for (unsigned number : numbers)
        counts[bucket(number)]++;
    auto by_count = [](const auto &a, const auto &b) { return a.second < b.second; };
    return std::max_element(counts.begin(), counts.end(), by_count)->first;
}

} // namespace

int main() {
    unsigned state = 1, total = 0;
    for (unsigned round = 0; round < 5000; round++) {
        std::vector<unsigned> numbers = random_numbers(state, 40 + round % 30);
        std::sort(numbers.begin(), numbers.end(), std::greater<>());
        total += commonest(numbers, [round](unsigned number) { return number % (round % 7 + 2); });
    }
    std::printf("%u\n", total);
}
