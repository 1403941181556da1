"""Signals, which lie along the last axis: frames, windows, spectrograms and filters."""

from secant.signal.filtering import *
from secant.signal.mel import *
from secant.signal.spectra import *
