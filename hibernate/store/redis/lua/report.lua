-- Stop an agent whose head cannot be read. Its timer stays, so it continues by itself if the head is
-- restored.
local note, started, name, sealed_name = unpack(ARGV)
local card = entry() or { started = started, name = name, sealed_name = sealed_name, tags = '' }
if field('lease') then -- The lease holder will find the damage, or else the next one will.
  return index_as('running', UNSURE, card)
end
if field('state') == 'ready' then
  redis.call('HSET', control, 'wake_at', now)
end
-- With no version here, any head that turns up counts as a new one.
redis.call('HSET', control, 'state', 'needs_attention', 'note', note, 'head', '')
redis.call('PERSIST', control)
index_as('needs_attention', HAS_REASON, card)
