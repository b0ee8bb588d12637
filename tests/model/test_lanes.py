from concurrent.futures import ThreadPoolExecutor

import torch
from helpers import torch_threads

from deepcross.model.lanes import lane_count, lanes


def test_lanes_divide_the_cores():
    with torch_threads(4), lanes(2) as pool:
        assert set(pool.map(lambda _: torch.get_num_threads(), range(20))) == {2}
        assert torch.get_num_threads() == 4


def test_callers_on_new_threads_do_not_inherit_a_lanes_share():
    def call(_):
        with lanes(count := lane_count()):
            return count

    with torch_threads(2):
        for _ in range(20):
            with ThreadPoolExecutor(8) as callers:
                assert set(callers.map(call, range(8))) == {2}
