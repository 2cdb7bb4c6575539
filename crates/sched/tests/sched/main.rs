mod lists;
mod refusals;
mod samples;
mod solving;
