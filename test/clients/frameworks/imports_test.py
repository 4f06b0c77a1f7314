"""strew and a framework share a process, whichever loads its libraries first."""

import subprocess
import sys

import pytest

USES = {
    "strew": """
import strew
program = strew.compile('''
func.func @main(%a: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %y = strew.matmul %a, %a : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
  return %y : tensor<256x256xf32>
}''')
assert (program(a) == a @ a).all()
""",
    "jax": """
import jax
assert (np.asarray(jax.jit(lambda a: a @ a)(a)) == a @ a).all()
""",
    "torch": """
import torch
assert ((torch.from_numpy(a) @ torch.from_numpy(a)).relu().numpy() == (a @ a).clip(0)).all()
""",
}


@pytest.mark.parametrize(
    "order",
    ["strew jax strew", "jax strew jax", "strew torch strew", "torch strew torch"],
)
def test_each_computes_after_the_other(order):
    head = (
        "import numpy as np\na = np.float32(np.random.default_rng(0).integers(-3, 4, (256, 256)))"
    )
    subprocess.run([sys.executable, "-c", head + "".join(map(USES.get, order.split()))], check=True)
