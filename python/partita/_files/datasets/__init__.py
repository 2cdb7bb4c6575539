"""Arrays in HDF5, NetCDF-4 and Zarr, which the formats' own libraries read and write."""
