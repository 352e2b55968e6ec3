"""Teams that share a GPU cluster, with and without Queues, on a production trace."""
