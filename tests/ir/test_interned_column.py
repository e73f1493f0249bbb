"""Label columns against plain lists of strings."""

import pickle
import random

import numpy as np
import pytest

from circuitc.ir import interned_column
from circuitc.ir.interned_column import InternedColumn
from circuitc.ir.labels import make_labels_unique


@pytest.mark.parametrize("unusual_stem", ["é\0", "\ud800", ""])
@pytest.mark.parametrize("min_packed_strings", [0, 1000])
def test_label_column_matches_a_list(monkeypatch, min_packed_strings, unusual_stem):
    monkeypatch.setattr(interned_column, "_MIN_PACKED_STRINGS", min_packed_strings)
    monkeypatch.setattr(interned_column, "_BATCH_SIZE", 7)
    rng, stems = random.Random(0), [None, "f/(and)", "a long name " * 4, unusual_stem, "f/(and)"]
    stem_ids = np.array([rng.randrange(len(stems)) for _ in range(50)], np.int32)
    expected, counts = [], dict.fromkeys(stems, 0)
    for stem in (stems[stem_id] for stem_id in stem_ids):
        counts[stem] += 1
        expected.append(stem if stem is None or counts[stem] == 1 else f"{stem}#{counts[stem]}")
    labels = make_labels_unique(stems, stem_ids)
    assert not labels.may_contain(":")
    for row_count in 60, 20, 2, 0:
        assert list(labels) == [labels[index] for index in range(len(labels))] == expected
        assert list(pickle.loads(pickle.dumps(labels))) == expected
        rows = [rng.randrange(len(labels)) for _ in range(row_count)]
        labels, expected = labels.select_rows(np.array(rows, int)), [expected[row] for row in rows]
        changed_rows = np.flatnonzero(labels.is_labeled)[::2]
        endings = [rng.choice([":ramp", ":sum2"]) for _ in changed_rows]
        labels = labels.append_suffixes(changed_rows, InternedColumn.from_items(endings))
        for row, ending in zip(changed_rows, endings, strict=True):
            expected[row] += ending
        assert labels.may_contain(":") or not any(":" in label for label in expected if label)
