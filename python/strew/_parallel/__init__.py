"""PyTorch under torchrun, with one rank in each process.

A call of a parallelized module passes through these files:

entries    hides the parameters behind stand-ins, and lets Dynamo trace the module's Python
backend    gets Dynamo's graph. At each call it picks the step for the way its operands lie
recorded   reads that graph, and replay runs it, with its gradient, for strew's importer
step       is one such program: it takes pieces of operands, and gives tensors, some of them held
executable loads its library on all ranks, and launches it
group      joins the processes

accumulation and deferred leave gradients and logits unfinished until they are read.
module and parameters set all that up, and weights fills a model from files.
"""
