-- Delete chunks from the working copy, once the store has them. Redis allows this even when it is full.
if field('lease') == ARGV[1] then
  drop_chunks(2)
end
