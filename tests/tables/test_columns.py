import pyarrow as pa

from qe_ray.tables.columns import with_results


def test_a_result_never_replaces_a_column_of_the_same_name():
    table = pa.table({"mbr_score": ["mine"], "mbr_score_original": ["also mine"]})
    assert with_results(table, {"mbr_score": [0.5]}).to_pylist() == [
        {"mbr_score_original_original": "mine", "mbr_score_original": "also mine", "mbr_score": 0.5}
    ]
