from itertools import product

import pytest

from jaxcd.searches.one_factor import enumeration, exhaustive


@pytest.mark.parametrize(("items", "groups", "least"), [(7, 2, 3), (7, 3, 2), (6, 1, 3), (5, 2, 3)])
def test_partitions_equal_a_filter_of_all_labellings(items, groups, least):
    expected = [
        labels
        for labels in product(range(groups), repeat=items)
        if list(dict.fromkeys(labels)) == list(range(groups))
        and min(map(labels.count, range(groups))) >= least
    ]
    assert sorted(enumeration.partitions(items, groups, least)) == expected
    assert enumeration.count_partitions(items, groups, least) == len(expected)


def test_the_numbers_of_classes_and_candidates():
    assert [len(enumeration.equivalence_classes(k)) for k in range(1, 6)] == [1, 2, 11, 185, 8782]
    sizes = [exhaustive.checked_size(m, m // 3, 3) for m in range(9, 13)]
    assert sizes == [3501, 24013, 116260, 3323024]


def test_each_class_comes_once():
    keys = [
        bytes(k) for block in exhaustive.blocks(10, 3, 3, 500) for k in block.padded(3).signatures()
    ]
    assert len(keys) == len(set(keys)) == 24013
