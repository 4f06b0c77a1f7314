"""Programs that take `%x: tensor<8x8xf32>` and then run for `%steps`."""

from running import placed

SQUARE = "tensor<8x8xf32>"


def program(body, ranks=2):
    return f"""strew.mesh @mesh [tp = {ranks}]
func.func @main(%x: {SQUARE} {placed("shard(1)")}, %steps: index) -> {SQUARE} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1.0> : {SQUARE}
  {body}
  return %y : {SQUARE}
}}"""


def repeated(step):
    return f"""%y = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x) -> {SQUARE} {{
    {step}
    scf.yield %next : {SQUARE}
  }}"""


ADD = f"%next = arith.addf %h, %ones : {SQUARE}"
MEET = f"""%rows = strew.redistribute %h to <@mesh, [shard(0)]> : {SQUARE}
    %more = arith.addf %rows, %ones : {SQUARE}
    %next = strew.redistribute %more to <@mesh, [shard(1)]> : {SQUARE}"""
WHILE = f"""%last, %y = scf.while (%i = %c0, %h = %x) : (index, {SQUARE}) -> (index, {SQUARE}) {{
    %goes = arith.cmpi ult, %i, %steps : index
    scf.condition(%goes) %i, %h : index, {SQUARE}
  }} do {{
  ^bb0(%i: index, %h: {SQUARE}):
    {ADD}
    %j = arith.addi %i, %c1 : index
    scf.yield %j, %next : index, {SQUARE}
  }}"""
SCALARS = f"""%zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %count = scf.for %i = %c0 to %steps step %c1 iter_args(%sum = %zero) -> f32 {{
    %next = arith.addf %sum, %one : f32
    scf.yield %next : f32
  }}
  %counts = tensor.splat %count : {SQUARE}
  %y = arith.addf %x, %counts : {SQUARE}"""
# It gathers a tensor whose size follows no short cycle, and has no bound that the compiler sees.
VARY = f"""%prime = arith.constant 1009 : index
    %square = arith.muli %i, %i : index
    %rest = arith.remui %square, %prime : index
    %size = arith.addi %rest, %c1 : index
    %one = arith.constant 1.0 : f32
    %line = tensor.splat %one[%size] : tensor<?xf32>
    %cut = strew.redistribute %line to <@mesh, [shard(0)]> : tensor<?xf32>
    %kept = strew.barrier %cut : tensor<?xf32>
    %whole = strew.redistribute %kept to <@mesh, [replicate]> : tensor<?xf32>
    %element = tensor.extract %whole[%rest] : tensor<?xf32>
    %elements = tensor.splat %element : {SQUARE}
    %next = arith.addf %h, %elements : {SQUARE}"""

# Each gives x + steps.
LOOPS = {
    "meeting": program(repeated(MEET)),
    "apart": program(repeated(ADD)),
    "alone": program(repeated(ADD), ranks=1),
    "while": program(WHILE),
    "scalars": program(SCALARS),
    "varying": program(repeated(VARY)),
}
