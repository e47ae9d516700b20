-- Take a sender that has given up out of the line.
leave_line(ARGV[1])
