"""A warehouse robot has a camera, and takes goals in the manner of ROS 2 actions."""
