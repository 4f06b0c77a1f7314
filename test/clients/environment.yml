# What `./dev clients` installs (scripts/clients.sh).
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pytest=9
  - ml_dtypes
  - pytorch-cpu=2.10
  - transformers=5.17
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - optax=0.2
  - peft=0.18
