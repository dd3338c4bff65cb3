"""Tests of `cudnnc.frontends.cudnn`."""
