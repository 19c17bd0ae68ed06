// Virtual calls, templates, lambdas and a global constructor. It includes no headers, to keep its debug info small.

extern "C" int printf(const char *, ...);

namespace geometry {

struct Shape {
    virtual unsigned area() const = 0;
};

struct Square final : Shape {
    explicit Square(unsigned side) : side(side) {}
    unsigned area() const override { return side * side; }
    unsigned side;
};

struct Staircase final : Shape {
    explicit Staircase(unsigned steps) : steps(steps) {}
    unsigned area() const override;
    unsigned steps;
};

unsigned Staircase::area() const {
    unsigned sum = 0;
    for (unsigned step = steps; step > 0; step /= 2)
        sum += step;
    return sum;
}

struct Pair final : Shape {
    Pair(const Shape &first, const Shape &second) : first(first), second(second) {}
    unsigned area() const override { return first.area() + second.area(); }
    const Shape &first, &second;
};

} // namespace geometry

namespace {

template <typename Item, unsigned Size> struct Array {
    template <typename Visit> void for_each(Visit visit) const {
        for (const Item &item : items)
            visit(item);
    }
    Item items[Size];
};

template <typename Number> __attribute__((noinline)) Number gcd(Number a, Number b) {
    while (b != 0) {
        Number rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

volatile unsigned warm_up_rounds = 3000;

// Runs long enough to be sampled. Profiles leave global initializers out.
const unsigned seed = [] {
    unsigned sum = 0;
    for (unsigned i = 1; i < warm_up_rounds; i++)
        sum += gcd(i, 360u);
    return sum;
}();

} // namespace

using Scene = Array<const geometry::Shape *, 4>;

__attribute__((noinline)) unsigned long survey(const Scene &scene) {
    unsigned long total = 0;
    scene.for_each([&](const geometry::Shape *shape) {
        unsigned area = shape->area();
        total += area % 2 ? gcd(area, 210u) : gcd<unsigned long>(total, area + 1);
    });
    return total;
}

int main() {
    unsigned long total = 0;
    for (unsigned round = 0; round < 50000; round++) {
        geometry::Square square(round % 17 + seed % 3);
        geometry::Staircase staircase(round % 50);
        geometry::Pair pair(square, staircase), nested(pair, staircase);
        total += survey(Scene{{&square, &staircase, &pair, &nested}});
    }
    printf("%lu\n", total);
}
