-- Save a manifest and its new chunks, and delete the chunks that it no longer names.
local lease, commit, manifest, new_chunks = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
if field('lease') ~= lease then
  return false
end
-- A later commit carries all that an earlier one did, so an earlier one that comes late is skipped.
if commit > number('commit') then
  local first_dropped = 5 + 2 * new_chunks
  for index = 5, first_dropped - 1, 2 do
    redis.call('HSET', work, ARGV[index], ARGV[index + 1])
  end
  redis.call('HSET', work, 'manifest', manifest)
  redis.call('HSET', control, 'commit', commit)
  for index = first_dropped, #ARGV do
    redis.call('HDEL', work, ARGV[index])
  end
end
return 1
