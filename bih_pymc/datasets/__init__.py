"""The bundled data, with the source and the meaning of each set."""

import tomllib
from importlib.resources import files

import pandas as pd

from bih_pymc.errors import DataError, suggestion


def load_dataset(name: str) -> pd.DataFrame:
    """Return a bundled data set.

    Parameters
    ----------
    name : str
        ``did``, ``reactivity`` and ``grief`` are group summaries, ready for `anova_from_stats`.
        The manual's page on the data lists the others.

    Returns
    -------
    pandas.DataFrame
        Its ``attrs`` hold the ``source``, the ``meaning``, and whether it is ``synthetic``.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> did = bih.load_dataset("did")
    >>> did["mean"].to_dict()
    {'pat': 3.11, 'con': 13.28, 'sim': 1.88, 'amn': 4.56}
    >>> did.attrs["source"]
    'Huntjens et al. (2006), as given in Table 2.1 of Hoijtink, Klugkist & Boelen (2008).'
    """
    folder = files(__name__)
    catalogue = tomllib.loads((folder / "catalogue.toml").read_text(encoding="utf-8"))
    if name not in catalogue:
        raise DataError(f"There is no data set {name!r}. {suggestion(str(name), catalogue)}")
    entry = catalogue[name]
    with (folder / f"{name}.csv").open("rb") as file:
        data = pd.read_csv(file, index_col=entry.pop("index", None), dtype={"table": str})
    data.attrs = {"synthetic": False, **entry}
    return data
