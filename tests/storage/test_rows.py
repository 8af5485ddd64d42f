import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nextpage.storage.format.rows import allocate_columns, compress_rows, decompress_rows, describe_layout


@given(st.data(), st.integers(1, 40))
def test_compressed_rows_round_trip(data, row_count):
    names = st.lists(st.text(max_size=5).filter(str.isprintable), min_size=row_count, max_size=row_count)
    columns = {
        "name": np.array(data.draw(names), object),
        "key": data.draw(arrays("u8", 2 * row_count))[::2],
        "marks": data.draw(arrays("u2", (row_count, 5))),
        "weight": data.draw(arrays("f4", row_count)),
        "outcome": data.draw(arrays("u1", row_count)),
    }
    layout = describe_layout(columns)
    all_rows = allocate_columns(layout, row_count + 2)
    targets = {name: column[1:-1] for name, column in all_rows.items()}
    decompress_rows(compress_rows(columns, layout), layout, targets)
    np.testing.assert_equal(targets, columns)
