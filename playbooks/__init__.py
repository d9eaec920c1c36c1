"""Fixes: what they are, when they apply, who may approve them, and whether they worked."""
