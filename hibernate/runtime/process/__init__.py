"""What all the agents in one worker process share."""
