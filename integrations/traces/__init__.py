"""Spans from trace stores, sampled around an incident."""
