-- Renew a worker's definitions of a limit. Returns those of all workers.
return define(ARGV[1], ARGV[2], tonumber(ARGV[3]), 4)
