"""NVIDIA's GPUs on the CPU: an interpreter of PTX, behind a stand-in for the driver's library.

It raises `Fault` where a GPU would crash, hang or give undefined results. Threads run in lockstep, and so that this
hides no missing barrier, every access to shared memory is checked against vector clocks. Asynchronous work, in a kernel
or on a stream, happens only when it is waited for.

Not modelled: time, races within a warp or in global memory, which thread issues a fence, the last bits of `.approx`
instructions, and rounding within a tensor core (an instruction sums in float64).
Refused: calls, clusters, votes, shared atomics, and variables in global or constant memory.
"""
