"""Cauchy abduction (AB-HTE, DiscoSCM and DiscoCATE), and its baselines."""
