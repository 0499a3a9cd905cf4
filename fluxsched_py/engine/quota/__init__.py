"""Each group's GPUs: what it holds, which of its jobs may go on, and what it borrows."""
