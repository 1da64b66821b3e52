create table orders(id integer primary key, customer integer, item text, price real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 300000)
insert into orders select i, i * 7919 % 20011, printf('item-%x', i * i % 4999), i % 977 / 10.0 from n;
create index by_customer on orders(customer);
select item, count(*), round(sum(price)) from orders group by item order by 3 desc, 1 limit 3;
select count(*) from orders a join orders b using (customer) where a.id % 5 = 0 and a.price < b.price;
select count(*) from orders where item like '%a%b%';
