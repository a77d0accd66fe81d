"""From a user's table to its covariance: columns, their kinds, and missing cells."""
