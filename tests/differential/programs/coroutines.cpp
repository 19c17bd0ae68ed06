// A pipeline of generators. Compilers split each into a ramp and separate functions that resume and destroy it.

#include <coroutine>
#include <cstdio>
#include <exception>

class Generator {
  public:
    struct promise_type {
        Generator get_return_object() { return Generator(Handle::from_promise(*this)); }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        std::suspend_always yield_value(unsigned yielded) {
            value = yielded;
            return {};
        }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
        unsigned value;
    };

    Generator(const Generator &) = delete;
    ~Generator() { handle.destroy(); }

    bool advance() {
        handle.resume();
        return !handle.done();
    }
    unsigned value() const { return handle.promise().value; }

  private:
    using Handle = std::coroutine_handle<promise_type>;
    explicit Generator(Handle handle) : handle(handle) {}
    Handle handle;
};

__attribute__((noinline)) Generator orbit(unsigned n) {
    for (; n != 1; n = n % 2 ? 3 * n + 1 : n / 2)
        co_yield n;
}

__attribute__((noinline)) Generator odd_members(unsigned start) {
    for (Generator members = orbit(start); members.advance();)
        if (members.value() % 2)
            co_yield members.value();
}

int main() {
    unsigned total = 0;
    for (unsigned round = 0; round < 50000; round++)
        for (Generator odd = odd_members(round % 25 + 1); odd.advance();)
            total += odd.value();
    std::printf("%u\n", total);
}
