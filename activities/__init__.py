"""Side effects of workflows. Each activity is written as if it will run twice."""
