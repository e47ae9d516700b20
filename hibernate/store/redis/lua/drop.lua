-- Delete chunks that the store has. Redis allows this even when it is full.
if field('lease') == ARGV[1] then
  drop_chunks(2)
end
