-- Count a wake that ended in an error of the runtime's, once for each lease. Returns how many in a row have.
local lease = ARGV[1]
if field('lease') == lease and field('erred') ~= lease then
  redis.call('HSET', control, 'erred', lease, 'errors', number('errors') + 1)
end
return number('errors')
