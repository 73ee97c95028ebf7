"""Shows that the check of layers fails on each kind of wrong import, and on nothing else."""

import tempfile
import unittest
from pathlib import Path

from layers import check_modules


def faults(files):
    """Returns the faults of a crate `central` with these files, without the files' paths."""
    with tempfile.TemporaryDirectory() as workspace:
        for name, text in {"lib.rs": "", "model/mod.rs": "", "hub.rs": "", **files}.items():
            file = Path(workspace, "central/src", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return [fault.split(": ", 1)[1] for fault in check_modules(Path(workspace))]


class Layers(unittest.TestCase):
    def test_an_upward_import_fails_however_it_is_written(self):
        for code in [
            "use crate::hub::Hub;",
            "use crate::{model::Row, hub::{self, Hub as H}};",
            "fn f() { super::super::hub::run(); }",
            "use crate::Exported;",
        ]:
            found = faults({"lib.rs": "pub use hub::Exported;", "model/row.rs": code})
            self.assertEqual(found, ["`model` imports `hub`, which is in a higher layer"], code)

    def test_downward_imports_comments_and_strings_pass(self):
        row = '// crate::hub::Hub\nconst TEXT: &str = "use crate::hub::Hub;";'
        self.assertEqual(faults({"hub.rs": "use crate::model::row::Row;", "model/row.rs": row}), [])

    def test_a_circle_fails_even_through_a_reexport(self):
        files = {
            "model/mod.rs": "pub use b::B;",
            "model/a.rs": "use super::B;",
            "model/b.rs": "use super::a::A;",
        }
        self.assertEqual(faults(files), ["a circle: model::a -> model::b -> model::a"])

    def test_a_module_in_no_layer_fails(self):
        self.assertIn("is in no layer", faults({"extra.rs": ""})[0])


if __name__ == "__main__":
    unittest.main()
