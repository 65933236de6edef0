-- One step in importing a batch. Until the last, it is in the trash and out of sight, so that `purge` can undo it.
-- args: batch, and one of:
--   part, page (if the part is a page's), names: sets these fields of a hash to ARGV[3...]
--   starts: adds the segments ARGV[3...]
--   page alone: its states and owners are ARGV[3] and ARGV[4]
--   finish: for each batch of a study, how many samples of progress follow its header in ARGV[3...]. Nothing of them is
--           offered to workers.
local ABANDONED_SECONDS = 86400
local batch = {id = args.batch}
if load_batch(batch.id) then return reply({}) end -- a repeated last step
call('ZADD', P .. 'trash', now + ABANDONED_SECONDS, batch.id)

-- `purge` finds pages through the header, which there is not yet.
local function staged_key(part)
  local key = page_key(batch, args.page, part)
  call('SADD', batch_key(batch, 'keys'), key)
  return key
end

if args.part then
  local key = args.page and staged_key(args.part) or batch_key(batch, args.part)
  for i, name in ipairs(args.names) do
    local stretch = call('HSET', key, name, ARGV[2 + i]) == 1 and args.part == 'refs' and unpacked(ARGV[2 + i])[7]
    if stretch then call('HINCRBY', batch_key(batch, 'packs'), stretch[1], 1) end
  end
elseif args.starts then
  for i, start in ipairs(args.starts) do call('ZADD', batch_key(batch, 'segments'), start, ARGV[2 + i]) end
elseif args.page then
  call('SET', staged_key('states'), ARGV[3])
  if #ARGV[4] > 0 then call('SET', staged_key('owners'), ARGV[4]) end
elseif args.finish then
  local starts, at = {}, 3
  for number, samples in ipairs(args.finish) do
    batch, starts[number], at = unpacked(ARGV[at]), at, at + samples + 1
    if call('HEXISTS', P .. 'names', batch.owner .. '/' .. batch.name) == 1 then return reply({taken = batch.name}) end
  end
  for number, start in ipairs(starts) do
    batch = unpacked(ARGV[start])
    call('HSET', P .. 'names', batch.owner .. '/' .. batch.name, batch.id)
    for i = 1, args.finish[number] do call('RPUSH', batch_key(batch, 'progress'), ARGV[start + i]) end
    batch.settled, batch.changed = batch.settled or now, true
    headers[batch.id] = batch
    call('UNLINK', batch_key(batch, 'keys'))
    call('ZREM', P .. 'trash', batch.id)
  end
end
return reply({})
