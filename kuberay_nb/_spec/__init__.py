"""Specs of RayClusters, RayJobs and RayServices, and their files. Nothing here makes a call."""
