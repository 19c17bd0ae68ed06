"""Print a C program whose layered call graph has far more calling contexts than code, as a large service does."""

from random import Random

LAYERS = 20
WIDTH = 120

PRELUDE = """\
#include <stdlib.h>
typedef unsigned long word;
word state = 1;
static word roll(word n) { state = state * 6364136223846793005ul + 1442695040888963407ul; return (state >> 33) % n; }"""

# The product of two rolls makes some handlers much hotter than others. The recorder ends the run.
MAIN = f"""\
int main(void) {{
  for (word x = 0;;) x = handlers[roll({WIDTH}) * roll({WIDTH}) / {WIDTH}](x);
}}"""


def function(layer: int, index: int, random: Random) -> str:
    """A short loop; then, above the last layer, one of two calls and sometimes a tail call."""
    body = [f"for (word i = roll({random.randint(2, 4)}); i; i--) x = x * {random.randint(3, 99)} ^ x >> i;"]
    if layer + 1 < LAYERS:
        likely, unlikely, tail = (f"f{layer + 1}_{random.randrange(WIDTH)}" for _ in range(3))
        body += [
            f"if (roll(100) < {random.randint(60, 95)})\n    x += {likely}(x);\n  else\n    x -= {unlikely}(x + 1);",
            f"if (roll(100) < {random.randint(5, 25)})\n    return {tail}(x ^ {index});",
        ]
    return "\n  ".join([f"word f{layer}_{index}(word x) {{", *body, "return x;\n}"])


def main() -> None:
    random = Random(1)
    print(PRELUDE)
    for layer in reversed(range(LAYERS)):
        for index in range(WIDTH):
            print(function(layer, index, random))
    print("word (*const handlers[])(word) = {", ", ".join(f"f0_{index}" for index in range(WIDTH)), "};")
    print(MAIN)


if __name__ == "__main__":
    main()
