"""One predictor (prepare, engine, decode) over interchangeable engines."""
