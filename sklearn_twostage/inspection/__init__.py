"""Use and judge a fitted two-stage model: pipelines, reports and plots."""

from ._unwrap import defer

__all__ = ["defer"]
