"""What tests, benchmarks and load tests share: real servers on loopback, workloads and tables."""
