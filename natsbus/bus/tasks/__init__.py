"""What delegators and executors do with a task. Each change goes through the judge, and each report through a mark."""
