"""Each row of docs/origins.md has an example, which must be true."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "origins.md").read_text(encoding="utf-8")
ROWS = {
    section.split("`")[1]: [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    for section in PAGE.split("\n## ")[1:]
}
MEMBERS = {
    "F32Tensor": """new from_dims shape values into_values metadata with_metadata set_metadata reshape as_view validate
        Clone Debug Deserialize PartialEq Serialize StructuralPartialEq""",
    "Schema": """shape dtype validate CastFrom Clone Display From FromStream IntoStream can_cast_from opt_cast_from
        try_cast_from""",
    "Tensor": "tensor_type name num_dims dim shape byte_size volume quantization_params as_slice Debug Display",
    "NdaBuilder": "NdaBuilder all andFill andFillFrom andSeed andWhere on scalar step to vector withShape",
    "Expr": "new Add key children create_operation clone_box Clone Debug Deref Display Div From Mul Neg Rem Sub",
}


@pytest.fixture(scope="module")
def setup():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    return namespace


@pytest.mark.parametrize("origin", MEMBERS)
def test_every_member_has_a_row(origin):
    assert set(MEMBERS[origin].split()) <= {name for row in ROWS[origin] for name in re.findall(r"`(\w+)`", row[0])}


@pytest.mark.parametrize(
    "example",
    [pytest.param(row[2].strip("`"), id=f"{origin} {row[0]}") for origin, rows in ROWS.items() for row in rows],
)
def test_the_example_is_true(setup, example):
    if "export.tensorflow" in example:
        pytest.importorskip("tensorflow")
    assert eval(example, dict(setup)) is True
