mod lists;
mod refusals;
mod samples;
