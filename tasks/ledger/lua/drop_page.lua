-- Removes the lowest page of a stream once all its points are settled and freed, with its segments. args: batch
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
local page = batch.freed_pages or 0
local states = call('GET', page_key(batch, page, 'states')) or ''
if #states < PAGE or string.find(states, '[pwrd]') then return reply({}) end
drop_page(batch, page)
batch.freed_pages, batch.changed = page + 1, true
local key = batch_key(batch, 'segments')
local reaching = call('ZREVRANGEBYSCORE', key, (page + 1) * PAGE, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
call('ZREMRANGEBYSCORE', key, '-inf', '(' .. reaching[2])
return reply({dropped = true})
