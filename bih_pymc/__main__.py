"""Weigh the rival theories of the amnesia study: `python -m bih_pymc`."""

import textwrap

import bih_pymc as bih

THEORIES = {
    "amnesia": "con > amn = pat > sim",
    "feigning": "con > amn > pat = sim",
}


def main() -> None:
    """Print the data and the evidence."""
    data = bih.load_dataset("did")
    print(textwrap.fill(f"{data.attrs['meaning']} Source: {data.attrs['source']}", 88), end="\n\n")
    print(data, end="\n\n")
    print(bih.evaluate(bih.anova_from_stats(data), THEORIES))


if __name__ == "__main__":
    main()
