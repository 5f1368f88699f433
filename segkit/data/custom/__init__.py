"""Users' own folders, as they are: `discovery` finds the samples, and `table` what their masks' values mean."""
