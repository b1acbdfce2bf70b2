"""The text of the C header."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise._core.layout import Layout
from lanewise._dispatch.plans import Plan
from lanewise._dispatch.settings import VERSION

# Headers of different releases share these numbers, so add only at the end.
_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool", "complex64", "complex128"),
)
_SWAPPED = 256

_HEADER = """\
/* Written by lanewise {version} for {system}. Link {name}.o. */
#ifndef LANEWISE_EXPORT_{name}_H
#define LANEWISE_EXPORT_{name}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef LANEWISE_TYPES
#define LANEWISE_TYPES

enum {{
{dtypes}
    LW_SWAPPED = {swapped} /* Added to a dtype whose bytes are in the other order. */
}};

typedef struct {{
    int dtype, rank;
    const int64_t *shape, *strides; /* Strides are in bytes. */
}} lw_spec;

/* run() calls work(job, t) once for each t below count, in any order, and then returns. */
typedef struct {{
    int count;
    void *pool;
    void (*run)(void *pool, void (*work)(void *job, int thread), void *job);
}} lw_threads;

#endif

/* Each plan has three functions. The last two return a status, which is 0 for success.

   scratch_bytes  What one call needs with so many threads, at any alignment.
   validate       Checks that these are the plan's specs.
   run            Takes each array's first element. Outputs must not overlap anything else,
                  unless noted. `threads` may be NULL. Calls at once need separate scratch. */

const char *{name}_message(int status);
{plans}
#ifdef __cplusplus
}}
#endif

#endif
"""
_PLAN = """
/* {op}{note}
{arrays} */
enum {{ {stem}_input_count = {inputs}, {stem}_output_count = {outputs} }};
extern const lw_spec {stem}_inputs[{inputs}], {stem}_outputs[{outputs}];
size_t {stem}_scratch_bytes(int threads);
int {stem}_validate(const lw_spec *inputs, const lw_spec *outputs);
int {stem}_run(
    const void *const *inputs, void *const *outputs, void *scratch, const lw_threads *threads);
"""


def header(plans: Mapping[str, Plan], name: str, system: str) -> str:
    return _HEADER.format(
        version=VERSION,
        system=system,
        name=name,
        dtypes="\n".join(f"    LW_{dtype.upper()} = {n}," for n, dtype in enumerate(_DTYPES, 1)),
        swapped=_SWAPPED,
        plans="".join(_declarations(f"{name}_{key}", plan) for key, plan in plans.items()),
    )


def arrays_of(plan: Plan) -> dict[str, Layout]:
    """The inputs and then the outputs, under their names in C."""
    sides = {"inputs": plan._operation.inputs, "outputs": plan._planned_outputs}
    return {f"{side}[{n}]": x for side, arrays in sides.items() for n, x in enumerate(arrays)}


def dtype_code(layout: Layout) -> int:
    return 1 + _DTYPES.index(layout.dtype.name) + _SWAPPED * layout.is_swapped


def describe(layout: Layout) -> str:
    dtype = "byte-swapped " * layout.is_swapped + layout.dtype.name
    return f"{dtype}, shape {list(layout.shape)}, strides {list(layout.strides)}"


def _declarations(stem: str, plan: Plan) -> str:
    return _PLAN.format(
        op=plan._operation.name,
        note=". The output may be an input of the same spec." * plan._operation.works_in_place,
        arrays="\n".join(f"   {label}: {describe(x)}" for label, x in arrays_of(plan).items()),
        stem=stem,
        inputs=len(plan.inputs),
        outputs=len(plan.outputs),
    )
