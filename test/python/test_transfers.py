"""Vector transfers of any rank, map and mask do what NumPy does element by element."""

import random

import linfuse
import numpy as np
import pytest
from support.checks import data, equal


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("is_read", [True, False])
def test_transfer(seed, is_read):
    choose = random.Random(seed)
    shape = [choose.randint(1, 9) for _ in range(choose.randint(1, 3))]
    start = [choose.randint(0, size - 1) for size in shape]
    dims = choose.sample(range(len(shape)), choose.randint(1, len(shape)))
    if is_read and choose.random() < 0.4:
        dims.insert(choose.randint(0, len(dims)), None)  # A broadcast.
    lanes = [choose.choice([1, 2, 3, 8, 11]) for _ in dims]
    # A mask follows the order of the memory's dimensions.
    masked = sorted((n for n, dim in enumerate(dims) if dim is not None), key=dims.__getitem__)
    has_mask, is_strided = choose.random() < 0.5, choose.random() < 0.3
    mask = (data(*(lanes[n] for n in masked), dtype=np.int32) > -2) | (not has_mask)

    def sized(sizes, element):
        return "x".join([*map(str, sizes), element])

    layout = f", strided<[{', '.join('?' * len(shape))}]>" if is_strided else ""
    memory, vector = (
        f"memref<{sized('?' * len(shape), 'f32')}{layout}>",
        f"vector<{sized(lanes, 'f32')}>",
    )
    loops = ", ".join(f"d{n}" for n in range(len(shape)))
    results = ", ".join("0" if dim is None else f"d{dim}" for dim in dims)
    bounds = ", ".join(str(dim is None).lower() for dim in dims)
    how = ", %mask" if has_mask else ""
    how += f" {{permutation_map = affine_map<({loops}) -> ({results})>, in_bounds = [{bounds}]}}"
    at = ", ".join(f"%i{n}" for n in range(len(shape)))
    whole = f"%lanes[{', '.join(['%c0'] * len(lanes))}]"
    plain = f"memref<{sized(lanes, 'f32')}>"
    reading = f"""%v = vector.transfer_read %m[{at}], %pad{how} : {memory}, {vector}
        vector.transfer_write %v, {whole} : {vector}, {plain}"""
    writing = f"""%v = vector.transfer_read {whole}, %pad : {plain}, {vector}
        vector.transfer_write %v, %m[{at}]{how} : {vector}, {memory}"""
    exe = linfuse.compile(f"""
      func.func @main(%m: {memory}, %lanes: {plain}, {at.replace(",", ": index,")}: index) {{
        %c0 = arith.constant 0 : index
        %pad = arith.constant -9.0 : f32
        %mask = arith.constant dense<{str(mask.tolist()).lower()}>
            : vector<{sized(mask.shape, "i1")}>
        {reading if is_read else writing}
        return
      }}""")

    array, values = data(*shape[::-1]).T if is_strided else data(*shape), data(*lanes)
    expected = array.copy(), values.copy()
    for lane in np.ndindex(*lanes):
        place = tuple(
            first + (lane[dims.index(d)] if d in dims else 0) for d, first in enumerate(start)
        )
        takes_part = all(np.less(place, shape)) and mask[tuple(lane[n] for n in masked)]
        if is_read:
            expected[1][lane] = array[place] if takes_part else -9
        elif takes_part:
            expected[0][place] = values[lane]
    exe(array, values, *start)
    equal(array, expected[0], "the memory")
    equal(values, expected[1], "the vector")
