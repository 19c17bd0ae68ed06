// What the tiny kernel and its module know of each other.
struct operations {
    unsigned (*read)(unsigned position);
};

void register_operations(const struct operations *operations);
unsigned mix(unsigned value);
