// RUN: strew-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{has two axes named 'a'}}
strew.mesh @mesh [a = 2, a = 2]

// -----

// expected-error @below {{axis 'a' must have a size of at least 1}}
strew.mesh @mesh [a = 0]

// -----

// expected-error @below {{axis name 'a:b' must not be empty or hold a colon}}
strew.mesh @mesh ["a:b" = 2]

// -----

// expected-error @below {{has more than 1048576 ranks}}
strew.mesh @mesh [a = 4294967296, b = 4294967296]

// -----

// expected-error @below {{has more than 16 axes}}
strew.mesh @mesh [a0 = 1, a1 = 1, a2 = 1, a3 = 1, a4 = 1, a5 = 1, a6 = 1, a7 = 1, a8 = 1, a9 = 1, a10 = 1, a11 = 1, a12 = 1, a13 = 1, a14 = 1, a15 = 1, a16 = 1]

// -----

// expected-error @below {{needs one size for each axis}}
"strew.mesh"() <{sym_name = "mesh", axis_names = ["a"], axis_sizes = array<i64>}> : () -> ()
