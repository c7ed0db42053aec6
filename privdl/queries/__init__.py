"""The public schema, the query language and the oracle interface. No site's rows, no noise."""

from privdl.queries.answers import Answer, Noise
from privdl.queries.expressions import (
    Add,
    All,
    Apply,
    Between,
    Bins,
    Categories,
    Cells,
    Clip,
    Column,
    Constant,
    Cross,
    Draw,
    Fill,
    FirstMatch,
    Lookup,
    Multiply,
    Not,
    Scalar,
)
from privdl.queries.features import Feature, OneHot, Table, Value
from privdl.queries.oracle import Oracle, SiteHalf
from privdl.queries.plan import Plan
from privdl.queries.query import Counts, Query, Sum
from privdl.queries.schema import Categorical, Numeric, Schema

__all__ = [
    "Add",
    "All",
    "Answer",
    "Apply",
    "Between",
    "Bins",
    "Categorical",
    "Categories",
    "Cells",
    "Clip",
    "Column",
    "Constant",
    "Counts",
    "Cross",
    "Draw",
    "Feature",
    "Fill",
    "FirstMatch",
    "Lookup",
    "Multiply",
    "Noise",
    "Not",
    "Numeric",
    "OneHot",
    "Oracle",
    "Plan",
    "Query",
    "Scalar",
    "Schema",
    "SiteHalf",
    "Sum",
    "Table",
    "Value",
]
