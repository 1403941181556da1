"""Reductions and statistics."""

from secant.ops.statistical.correlation import *
from secant.ops.statistical.cumulative import *
from secant.ops.statistical.histograms import *
from secant.ops.statistical.ignoring_nan import *
from secant.ops.statistical.order_statistics import *
from secant.ops.statistical.reductions import *
from secant.ops.statistical.segments import *
