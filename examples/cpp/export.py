"""Writes ops.h and ops.o for main.cpp, in the folder that is given."""

import sys

import lanewise as lw

image = lw.TensorSpec((1, 112, 112, 64), "uint8")
quant = {"quant": (0.1, 128), "out_quant": (0.1, 128)}

pool = lw.plan("avg_pool", image, size=2, layout="NHWC", **quant)
(pooled,) = pool.outputs
act = lw.plan("leaky_relu", pooled, alpha=0.25, **quant)
join = lw.plan("concat", pooled, pooled, axis=3)

lw.export({"pool": pool, "act": act, "join": join}, sys.argv[1])
