-- Makes a batch a holder of a blob, and stores one piece of it or declares it whole.
-- args: batch, name, lasting (the holder is no batch, and is never purged), and piece
--       (its number; ARGV[3]) or pieces (how many there should be)
local ABANDONED_SECONDS = 86400
local key = P .. 'blob:' .. args.name
if not args.lasting and not live_batch(args.batch) then
  call('ZADD', P .. 'trash', 'NX', now + ABANDONED_SECONDS, args.batch)
end
call('SADD', key .. ':holders', args.batch)
call('SADD', P .. 'b:' .. args.batch .. ':blobs', args.name)
if args.piece then call('HSET', key, args.piece, ARGV[3]) end
if args.pieces and call('HLEN', key) == args.pieces then call('HSET', key, 'pieces', args.pieces) end
return reply({whole = call('HEXISTS', key, 'pieces') == 1})
