"""import-linter orders the packages. Its check for circles takes a subpackage as one module, so this has its own."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    imports = grimp.build_graph("taut", exclude_type_checking_imports=True, cache_dir=None)
    needs = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules}
    order = list(TopologicalSorter(needs).static_order())  # its CycleError names the modules
    assert order.index("taut.errors") < order.index("taut.schema")
